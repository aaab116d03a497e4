from tests.relay.test_faults import *
