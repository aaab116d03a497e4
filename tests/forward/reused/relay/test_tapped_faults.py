from tests.relay.test_tapped_faults import *
