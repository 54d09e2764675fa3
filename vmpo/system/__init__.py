"""The machine and this process: cores, memory, the console, signals and the clock."""
