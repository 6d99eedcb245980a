from emutrace.cli import main

main()
