from camshaft.cli import main

main()
