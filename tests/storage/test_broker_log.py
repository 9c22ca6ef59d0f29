from nestor.storage.broker_log import LogFile, Note, node_log_name, read_notes


def notes(count):
    return [Note(1.5e9 + n, "n1", f"12_{n}", "signal-sent", "SIGTERM") for n in range(count)]


def test_one_large_write_keeps_the_latest_lines_whole_and_within_the_limit(tmp_path):
    LogFile(tmp_path / "log", limit_bytes=1000).write(*notes(100))
    assert all(path.stat().st_size <= 1000 for path in tmp_path.iterdir())
    kept = list(read_notes(tmp_path / "log"))
    assert len(kept) > 1000 // 70
    assert kept == notes(100)[-len(kept) :]


def test_only_the_latest_lines_wait_for_a_disk_that_refuses_them(tmp_path):
    log = LogFile(path := tmp_path / "gone" / "log")
    for note in notes(2000):
        log.write(note)
    path.parent.mkdir()
    log.append()
    kept = list(read_notes(path))
    assert 500 < len(kept) < 2000
    assert kept == notes(2000)[-len(kept) :]


def test_a_line_that_was_cut_short_is_left_out(tmp_path):
    LogFile(path := tmp_path / "log").write(*notes(2))
    path.write_bytes(path.read_bytes()[:-3])
    assert list(read_notes(path)) == notes(1)


def test_a_node_cannot_name_a_file_elsewhere():
    assert node_log_name("../a b\n") == "node-.._a_b\\n.log"
