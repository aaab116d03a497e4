from tests.proxy.test_run_ids import *
