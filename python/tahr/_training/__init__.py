"""tahr.fit with its loop and its run folder, and tahr.check and tahr.plan."""
