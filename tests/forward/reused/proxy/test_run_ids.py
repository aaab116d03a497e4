from tests.engine.test_run_ids import *
