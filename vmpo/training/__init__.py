"""One run, as the driver sees it: its launch, its loop, its accounts, and when it saves and stops."""
