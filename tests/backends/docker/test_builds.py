from validator.backends.docker import builds


def test_a_line_that_arrives_in_pieces_is_one_line():
    pieces = ["Step 2/2 : RUN ls /x", "\n", "\x1b[91mls: \x1b[0m", "\x1b[91mcannot access\n\x1b[0m", "no line break"]
    events = [*({"stream": piece} for piece in pieces), {"errorDetail": {"message": "it\nfailed\n"}}]
    lines = ["Step 2/2 : RUN ls /x", "ls: cannot access", "no line break"]
    assert list(builds.output(events)) == [*((line, False) for line in lines), ("it failed", True)]
