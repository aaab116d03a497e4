"""The scripts that mitmdump runs. It often has another Python, so they import nothing of Headway's."""
