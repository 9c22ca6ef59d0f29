import pytest

from nestor.broker.overlay.interfaces import choose_address
from nestor.protocol.errors import RefusedError
from support.cluster import run_on_cluster


@pytest.mark.parametrize("interface", ["lo", "127.0.0.0/8", "127.0.0.1"])
def test_an_interface_by_name_or_network(interface):
    assert choose_address(interface, []) == "127.0.0.1"


def test_an_unknown_interface_is_refused_with_the_choices():
    with pytest.raises(RefusedError, match=r"'ib99'.*lo \(127.0.0.1\)"):
        choose_address("ib99", [])


def test_the_default_on_a_host_with_two_networks(tmp_path):
    script = """
    choose() {
      python -c 'import sys; from nestor.broker.overlay.interfaces import choose_address
print(choose_address(None, sys.argv[1:]))' "$@"
    }
    ip link add second type bridge
    ip addr add 198.19.0.1/24 dev second
    ip link set second up
    ip link add port master second up type veth peer name far && ip link set far up
    choose 198.19.0.2
    hostname localhost
    choose 198.19.0.2
    choose
    ip link set fabric down && ip link set second down
    choose
    """
    addresses = run_on_cluster(script, tmp_path, nodes=1, slurm=False).stdout.split()
    assert addresses == ["198.18.0.254", "198.19.0.1", "198.18.0.254", "127.0.0.1"]


def test_a_host_that_is_cut_off_for_now_keeps_its_address(tmp_path):
    script = """
    ip link set node1 down
    until ip -n node1 link show eth0 | grep -q NO-CARRIER; do sleep 0.05; done
    on-node node1 python -c 'from nestor.broker.overlay.interfaces import choose_address
print(choose_address(None, []), choose_address("eth0", []))'
    """
    addresses = run_on_cluster(script, tmp_path, nodes=1, slurm=False).stdout.split()
    assert addresses == ["198.18.0.1"] * 2
