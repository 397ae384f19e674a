"""Where missing ranks stand, in a time-out and in dcctl why. These ranks use the C API."""

import json
import re
from pathlib import Path

from support.dcctl import Dcctl, dcctl_on
from support.diagnosis import NO_TIMEOUT, activities, await_why, need_lone_threads
from support.scenario import failure, scenario

SILENT = "no answer in time, as when a C call holds Python's GIL"


def launch(cluster, roles, **options):
    """tests/programs/scenario/answers.c explains the roles."""
    job = cluster.launch(scenario("ranks_say_where_they_stand", roles), len(roles), **options)
    job.reach("ready")
    return job


def places(holder):
    return [(p["ranks"], p["line"] or p["answer"]) for p in holder["whereabouts"]]


def await_stacks(dcctl, expected):
    """A rank on a busy machine may miss a question."""
    return await_why(dcctl, lambda answer: places(answer) == expected, "--stacks")


def test_why_and_the_timeout_give_each_line_once(cluster):
    job = launch(cluster, "aab-aa", job="train")
    job[4].suspend()
    job[0].resume()
    expected = [([4], "stopped"), ([1, 5], "a.c:42 in load"), ([2], "b.c:42 in load")]
    expected.append(([3], "no_answerer"))
    for node in range(len(cluster.daemons)):
        dcctl = dcctl_on(cluster, node)
        answer = await_why(dcctl, lambda a: [places(wait) for wait in a["waits"]] == [expected])
        suspects = {s["rank"]: (s["answer"], s["line"]) for s in answer["waits"][0]["suspects"]}
        assert suspects[2] == ("answered", "b.c:42 in load") and suspects[4] == ("stopped", None)
        assert "stacks" not in answer
    assert dcctl.run("why").stdout.endswith(
        "Rank 4 cannot say where it is (stopped)\n"
        "Ranks 1, 5 are at a.c:42 in load\n"
        "Rank 2 is at b.c:42 in load\n"
        "Rank 3 cannot say where it is (the program has no answerer)\n"
    )
    job[1].resume("0.2")
    assert failure(job[0], "DC_ERR_TIMEOUT", "missing: ranks 2-5").message.endswith(
        "; rank 4 cannot say where it is (stopped); rank 2 is at b.c:42 in load"
        "; rank 3 cannot say where it is (the program has no answerer); rank 5 is at a.c:42 in load"
    )


def test_equal_stacks_are_shown_once_although_nothing_waits(cluster):
    job = launch(cluster, "aaba", job="train")
    dcctl = dcctl_on(cluster, -1)
    answer = await_stacks(dcctl, [([0, 1, 3], "a.c:42 in load"), ([2], "b.c:42 in load")])
    assert (answer["waits"], answer["gaps"]) == ([], [])
    assert [(s["ranks"], s["thread_names"], s["frames"]) for s in answer["stacks"]] == [
        ([2], ["main"], ["job.c:9 in main", "b.c:42 in load"]),
        ([0, 1, 3], ["main"], ["job.c:9 in main", "a.c:42 in load"]),
        ([0, 1, 2, 3], ["helper-0", "helper-1"], ["pool.c:5 in idle"]),
    ]
    assert dcctl.run("why", "--stacks").stdout.split("\n\n") == [
        "Nothing is waiting.",
        'Stack of rank 2 in job "train", thread "main"\n  job.c:9 in main\n  b.c:42 in load',
        'Stack of ranks 0-1, 3 in job "train", thread "main"\n  job.c:9 in main\n  a.c:42 in load',
        'Stack of ranks 0-3 in job "train", threads "helper-0", "helper-1"\n  pool.c:5 in idle',
        'All ranks of job "train"\n'
        "Ranks 0-1, 3 are at a.c:42 in load\nRank 2 is at b.c:42 in load\n",
    ]
    job.resume()
    job.finish()


def test_many_may_ask_at_once_and_a_silent_rank_holds_none_of_them_up(start_cluster):
    cluster = start_cluster(2)
    job = launch(cluster, "asas")
    job[0].resume()
    await_why(dcctl_on(cluster), activities)
    options = [["--stacks"] * (i % 3 > 0) for i in range(8)]
    askers = [dcctl_on(cluster, i % 2).start("why", "--json", *o) for i, o in enumerate(options)]
    for asker, option in zip(askers, options, strict=True):
        answer = json.loads(asker.finish())
        assert places(answer["waits"][0]) == [([1, 3], "silent"), ([2], "a.c:42 in load")]
        assert [s["ranks"] for s in answer.get("stacks", [])] == [[0, 2]] * 2 * len(option)
    job[2].resume("0.2")
    failure(job[0], "DC_ERR_TIMEOUT", f"; ranks 1, 3 cannot say where they are ({SILENT})")


def test_a_late_answer_is_not_taken_for_the_next_question(node):
    launch(node, "l")
    seen = []
    fresh = [([0], "l.c:43 in load")]
    await_why(dcctl_on(node), lambda a: seen.append(places(a)) or seen[-1] == fresh, "--stacks")
    assert seen[0] == [([0], "silent")] and [([0], "l.c:42 in load")] not in seen


def test_a_timeout_gives_the_line_at_the_end_of_a_chain(start_cluster):
    cluster = start_cluster(2)
    job = cluster.launch(scenario("answering_ranks_form_a_chain", "abc"), 3)
    await_why(dcctl_on(cluster), lambda a: activities(a) == [(2, "not_submitted")])
    job[0].resume()
    ending = "has not submitted it, and is at c.c:42 in load; rank 1 is at b.c:42 in load"
    assert failure(job[0], "DC_ERR_TIMEOUT").message.endswith(ending)


def test_long_names_and_many_lines_leave_room_for_the_first_lines(node):
    job = launch(node, "amb" + "cdefgijknopq", job="j" * 255)
    job[0].resume("0.2")
    message = failure(job[0], "DC_ERR_TIMEOUT", "missing: ranks 1-14").message
    assert re.search(r"; rank 1 is at \.\.\.0+/deep.c:1 in f; rank 2 is at b.c:42 in load", message)
    assert message.endswith(" in load; other ranks are elsewhere")


def test_text_stays_text_and_what_is_left_out_is_said(start_cluster):
    cluster = start_cluster(2)
    job = launch(cluster, "-hm")
    dcctl = dcctl_on(cluster)
    safe = '%n?[31m"\\???訓'
    answer = await_why(dcctl, lambda a: len(a["stacks"]) == 1 + 32, "--stacks")
    assert places(answer)[1] == ([1], f"{safe}?.c:1")
    hostile, deep, *_ = answer["stacks"]
    assert (hostile["thread_names"], hostile["frames"]) == ([safe], [safe, "?"])
    cut, *kept = deep["frames"]
    assert cut == "... (outer frames are left out)" and len(kept) > 100
    assert kept == [f"deep.c:{i} in 訓" for i in range(5000 - len(kept), 5000)]
    shown = dcctl.run("why", "--stacks")
    assert safe in shown.stdout and not re.search("[\x00-\x09\x0b-\x1f]", shown.stdout)
    assert "some is left out" in shown.stderr
    job[0].resume("0.2")
    failure(job[0], "DC_ERR_TIMEOUT", f"rank 1 is at {safe}?.c:1")


def test_stacks_that_overflow_a_nodes_answer_cost_no_line_and_no_wait(start_cluster):
    cluster = start_cluster(2)
    command = scenario("ranks_say_where_they_stand", "u" * 81)
    job = cluster.launch(command, [0] + [1] * 80)
    job.reach("ready")
    job[0].resume()
    await_why(dcctl_on(cluster), activities)
    answer = await_stacks(dcctl_on(cluster), [([*range(81)], "u.c:42 in load")])
    assert answer["waits"][0]["missing"] == [*range(1, 81)]
    assert 200 < len(answer["stacks"]) < 4 * 81
    assert answer["gaps"] == [{"node": None, "cause": "too_much"}]


def test_a_tenant_sees_only_its_own_stacks(start_cluster):
    cluster = start_cluster(2)
    for token in "ab":
        launch(cluster, token * 2, job="same", env={"DC_JOB_TOKEN": token})
    hidden = cluster.folder / "hidden.sock"
    Path(f"{cluster.daemons[0].socket}.admin").rename(hidden)
    administrator, user = Dcctl(cluster.sandbox, hidden), dcctl_on(cluster)
    for dcctl, token, expected in [(user, "a", "a"), (user, None, ""), (administrator, None, "ab")]:
        text = dcctl.run("why", "--stacks", env={"DC_JOB_TOKEN": token}).stdout
        assert set(re.findall(r"\b([ab])\.c:42", text)) == set(expected), text


def test_an_answering_thread_leaves_a_deadlock_certain(node):
    need_lone_threads()
    job = node.launch(scenario("answering_ranks_both_receive_first", "aa"), 2, timeout=NO_TIMEOUT)
    for rank in job:
        failure(rank, "DC_ERR_TIMEOUT", "only time out: deadlock, rank 0 -> 1 -> 0")
    job.finish()


def test_any_other_thread_does_not_and_the_cycle_has_its_lines(node):
    job = node.launch(scenario("answering_ranks_both_receive_first", "at"), 2, timeout=NO_TIMEOUT)
    lines = ["a.c:42 in load", "t.c:42 in load"]
    dcctl = dcctl_on(node)
    await_why(dcctl, lambda a: [s["line"] for c in a["cycles"] for s in c["steps"]] == lines)
    assert f" for rank 0, and is at {lines[1]}\n" in dcctl.run("why").stdout
    node.daemons[0].process.expect("possible deadlock, rank 0 -> 1 -> 0")
    assert [rank.status for rank in job] == [None, None]


def test_a_cycle_is_not_certain_while_a_callback_runs(node):
    need_lone_threads()
    job = node.launch(scenario("a_slow_callback_ends_a_cycle"), 2, timeout=NO_TIMEOUT)
    job.reach("handling")
    job[1].resume()

    def both_have_counted_their_threads(answer):
        return sum(wait["waited_seconds"] > 0.6 for wait in answer["waits"]) == 2

    answer = await_why(dcctl_on(node), both_have_counted_their_threads)
    assert [cycle["certain"] for cycle in answer["cycles"]] == [False]
    job[0].resume()
    job.finish()
