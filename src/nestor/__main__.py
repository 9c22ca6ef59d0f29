from nestor.cli.main import main

main()
