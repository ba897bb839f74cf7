from fpdiag.cli.main import main

main()
