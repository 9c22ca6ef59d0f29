from nestor.broker.leader.main import main

main()
