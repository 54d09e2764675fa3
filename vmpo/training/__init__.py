"""One run, as the driver sees it: its launch, its loop, its metrics, and when it saves and evaluates."""
