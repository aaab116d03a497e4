from tests.engine.test_decisions import *
