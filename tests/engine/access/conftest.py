from tests.outputs.conftest import inbox, new_inbox

__all__ = ["inbox", "new_inbox"]
