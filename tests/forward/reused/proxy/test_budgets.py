from tests.proxy.test_budgets import *
