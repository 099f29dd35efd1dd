"""One file for each command: arguments and printing. Each imports late, so that --help is quick."""
