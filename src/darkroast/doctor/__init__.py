"""`darkroast doctor`: does this machine compute what it should, and why did an old run crash?"""
