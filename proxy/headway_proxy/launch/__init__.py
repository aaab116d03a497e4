"""`headway run`: start one command behind a proxy of its own, and report on it."""
