"""`validator doctor`: is this host able to run cells, and if not, why?"""
