def test_shell_says_where_a_cell_that_it_cannot_find_may_be(cli, tmp_path):
    without_a_matrix = cli("shell", "cuda13.0-torch2.11")
    (tmp_path / "matrix.yaml").write_text("cuda: 12.8\ntorch: 2.10\n")
    with_other_cells = cli("shell", "cuda13.0-torch2.11")
    assert "--matrix" in without_a_matrix.stderr
    assert "matrix.yaml has no cell cuda13.0-torch2.11; it has cuda12.8-torch2.10" in with_other_cells.stderr
    for done in (without_a_matrix, with_other_cells):
        assert (done.returncode, "--locked validator-out" in done.stderr) == (2, True)
