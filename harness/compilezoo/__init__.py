"""Does generate() with a static cache and a compiled forward give what eager gives?"""
