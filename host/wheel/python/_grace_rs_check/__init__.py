"""What `grace_rs.check()` and the pytest plugin share.

It is apart from `grace_rs`, since pytest imports every plugin, and importing that package starts
checking. The binary holds a copy too, for `grace-rs run -- pytest`. PYTEST_DONT_REWRITE
"""
