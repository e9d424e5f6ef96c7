from tests.support.server import Server

BRIEF = ["--seconds", 0.1, "--batch-size", 4, "--size", 8]


def test_it_prints_the_speed_and_the_diagnosis(run, write):
    write("photos/cat/a.png")
    outcome = run("bench", "photos", *BRIEF)
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.out.startswith("photos: 1 sample, first batch after ")
    assert "samples/s" in outcome.out
    assert "bottleneck" in outcome.out


def test_a_slow_server_is_named(run, write):
    with Server({"a.png": write("a.png"), "index.csv": b"path\na.png\n"}, latency=0.05) as server:
        outcome = run("bench", f"{server.url}/index.csv", *BRIEF, "--concurrency", 1, "--json")
    assert outcome.json["bottleneck"] == "read"
    assert outcome.json["samples"] == 4 * outcome.json["batches"] > 0


def test_with_a_cache_and_a_worker(run, write):
    with Server({"a.png": write("a.png"), "index.csv": b"path\na.png\n"}) as server:
        options = ["--cache", "cache", "--num-workers", 1, "--json"]
        assert run("bench", f"{server.url}/index.csv", *BRIEF, *options).json["cache_hits"] > 0


def test_bad_files_are_counted_quietly(run, faulty):
    outcome = run("bench", faulty, *BRIEF, "--batch-size", 14)
    assert (outcome.status, outcome.err) == (1, "")
    assert "`asyncloader check` lists them" in outcome.out


def test_nothing_but_bad_files(run, write):
    write("index.csv", "path\ngone.png\n")
    assert run("bench", "index.csv", *BRIEF).refused("gone.png", "No such file")
