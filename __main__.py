from .tools.start import main

main()
