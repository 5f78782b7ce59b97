"""Moves under loss, repetition, reordering and crashes: a job always has one holder, and starts once."""

import random
from contextlib import suppress

import pytest
from deciding import NOW, Server
from msgspec.structs import replace
from refusals import refused

from qfleet.batch_server import arrivals, departures, guests, orders
from qfleet_schemas.errors import Code, Error, QfleetError
from qfleet_schemas.job_requests import DeleteJob, HoldJob, ReleaseJob
from qfleet_schemas.jobs import Exit, JobState, Result
from qfleet_schemas.message import Done
from qfleet_schemas.moves import Cancel, Offer, ReportJobs, Verdict
from qfleet_schemas.runs import RunId, RunReport

GAVE_UP = QfleetError(Code.NOSERVER).as_reply()


class Site:
    """Any message that was ever sent may be delivered at any time, any number of times."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.servers = {name: Server(name, ncpus=1) for name in ("east", "west", "north")}
        self.jobs = [self.servers["east"].submit() for _ in range(3)] + [self.servers["west"].submit()]
        self.sent = []
        self.accepted = set()
        self.refusals = set()
        self.starts = []

    def shake(self, steps):
        actions = [self.depart, self.send_step, self.deliver, self.report, self.call_in, Server.restart]
        for action in self.random.choices(actions, weights=[4, 5, 12, 2, 0.5, 1], k=steps):
            with suppress(QfleetError):
                action(self.random.choice(list(self.servers.values())))
            self.check()

    def depart(self, server):
        job, to = self.random.choice(self.jobs), self.random.choice(list(self.servers.values()))
        if self.random.random() < 0.15:
            server.run(job, to.node.name, at=to.name)
        else:
            server.move(job, to.name)

    def send_step(self, server):
        if server.state.moves:
            step = server.decide(departures.next_step, self.random.choice(list(server.state.moves)))
            self.sent.append(step)
            if self.random.random() < 0.4:
                self.give_up(step)

    def give_up(self, step):
        self.sent.append(Cancel(move=step.move, floor=step.floor, reason=GAVE_UP))

    def deliver(self, _):
        if self.sent:
            self.receive(self.random.choice(self.sent[-self.random.choice([3, 10, len(self.sent)]) :]))

    def receive(self, message):
        if isinstance(message, ReportJobs):
            job = message.jobs[0]
            self.servers[job.origin].decide(guests.take_reports, job.server, message)
        elif isinstance(message, Verdict):
            self.servers[message.move.source].decide(departures.settle, message, NOW)
        else:
            destination = self.servers[message.move.destination]
            if isinstance(message, Offer):
                verdict = destination.decide(arrivals.arrive, message, NOW)
            else:
                verdict = destination.decide(arrivals.cancel, message)
            if isinstance(verdict.outcome, Error):
                self.refusals.add(verdict.outcome.code)
            else:
                self.accepted.add((verdict.move.job, verdict.move.hop))
            self.sent.append(verdict)

    def report(self, server):
        self.sent += [ReportJobs(jobs=(stored.job,)) for stored in server.state.jobs.values() if stored.guest]

    def call_in(self, server):
        for start in server.sync().start:
            self.starts.append(start.job.id)
            server.sync(RunReport(run=RunId.of(start.job), result=Result(exit_status=0)))

    def holders(self, job_id):
        def holds(server):
            job = server.stored_jobs().get(job_id)
            arrived = job and job.state is JobState.TRANSIT and (job_id, job.hop) in self.accepted
            return job and job.server == server.name and not arrived

        return list(filter(holds, self.servers.values()))

    def check(self):
        for job in self.jobs:
            assert len(self.holders(job)) == 1, f"{job} does not have exactly one holder"
            assert self.starts.count(job) <= 1, f"{job} started twice"
        for server in self.servers.values():
            held = [job for job in server.stored_jobs().values() if job.server == server.name]
            assert sum(job.state is JobState.RUNNING for job in held) <= 1, "a node is overbooked"

    def heal(self):
        for server in self.servers.values():
            for move in list(server.state.moves):
                self.receive(server.decide(departures.next_step, move))
                self.receive(self.sent[-1])
            self.call_in(server)
        for job in self.jobs:
            [holder] = self.holders(job)
            self.call_in(holder)
            if holder.job(job).state is JobState.QUEUED:
                holder.run(job)
                self.call_in(holder)
            if holder.name != holder.job(job).origin:
                self.receive(ReportJobs(jobs=(holder.job(job),)))


@pytest.mark.parametrize("seed", range(40))
def test_every_job_runs_once_and_its_origin_learns_the_result(seed):
    site = Site(seed)
    site.shake(400)
    site.heal()
    site.check()
    assert sorted(site.starts) == sorted(site.jobs)
    assert site.refusals <= {GAVE_UP.code, Code.RESCUNAV, Code.BADSTATE}
    for job in site.jobs:
        assert site.servers[job.partition(".")[2]].job(job).result == Result(exit_status=0)


def requeue_on_a_time_out(patch):
    patch.setattr(
        Site, "give_up", lambda site, step: site.sent.append(Verdict(move=step.move, outcome=GAVE_UP))
    )


def forget_refusals(patch):
    judge = arrivals._judge

    def judge_and_forget(state, move, floor, decide):
        verdict = judge(state, move, floor, decide)
        if isinstance(verdict.outcome, Error):
            state.verdicts.delete(move)
        return verdict

    patch.setattr(arrivals, "_judge", judge_and_forget)


def ignore_the_hop(patch):
    settle = departures.settle

    def settle_the_latest(state, verdict, now):
        latest = [move for move in state.moves if move.job == verdict.move.job]
        return settle(state, replace(verdict, move=latest[-1]) if latest else verdict, now)

    patch.setattr(departures, "settle", settle_the_latest)


def ignore_the_floor(patch):
    raise_floor = arrivals._raise_floor
    patch.setattr(arrivals, "_raise_floor", lambda *arguments: 0 * raise_floor(*arguments))


@pytest.mark.parametrize("plant", [requeue_on_a_time_out, forget_refusals, ignore_the_hop, ignore_the_floor])
def test_the_check_catches_a_planted_fault(plant, monkeypatch):
    def shake_all():
        for seed in range(40):
            Site(seed).shake(400)

    plant(monkeypatch)
    with pytest.raises(AssertionError, match=r"exactly one holder|started twice"):
        shake_all()


@pytest.fixture
def east():
    return Server("east")


@pytest.fixture
def west():
    return Server("west")


def carry(move, source, destination):
    verdict = destination.decide(arrivals.arrive, source.decide(departures.next_step, move), NOW)
    source.decide(departures.settle, verdict, NOW)
    return verdict


def test_a_refused_job_is_queued_again_in_its_old_place(east, west):
    job = east.submit()
    before = east.job(job)
    verdict = carry(east.run(job, "(w1:ncpus=3)", at="west").move, east, west)
    assert verdict.outcome.message.endswith("ncpus=3 is wanted, and node w1 has 2 free")
    assert (east.job(job).state, east.job(job).created) == (JobState.QUEUED, before.created)
    assert job not in west.stored_jobs()


def test_a_delete_that_meets_a_job_in_transit_cancels_the_offer(east, west):
    job = east.submit()
    move = east.run(job, "w1", at="west").move
    east.order(DeleteJob, job)
    verdict = west.decide(arrivals.cancel, east.decide(departures.next_step, move))
    east.decide(departures.settle, verdict, NOW)
    assert east.job(job).result.exit_status == Exit.DELETED
    assert east.decide(departures.next_step, move) == Done()


def test_a_delete_follows_a_job_that_had_already_arrived_even_across_a_crash(east, west):
    job = east.submit()
    offer = east.decide(departures.next_step, east.move(job, "west").move)
    verdict = west.decide(arrivals.arrive, offer, NOW)
    east.order(DeleteJob, job)
    east.order(HoldJob, job)
    assert east.decide(orders.to_pass_on, job) is None
    east.restart()
    east.decide(departures.settle, verdict, NOW)
    order, server = east.decide(orders.to_pass_on, job)
    assert (type(order), order.user, server) == (DeleteJob, "admin", "west")


def test_a_release_overtakes_a_hold_that_is_still_following_the_job(east, west):
    job = east.submit()
    move = east.move(job, "west").move
    east.order(HoldJob, job)
    carry(move, east, west)
    hold, _ = east.decide(orders.to_pass_on, job)
    east.order(ReleaseJob, job)
    east.decide(orders.note_delivered, hold)
    assert isinstance(east.decide(orders.to_pass_on, job)[0], ReleaseJob)


def test_an_order_for_a_job_that_has_left_is_pointed_to_its_holder(east, west):
    job = east.submit()
    carry(east.move(job, "west").move, east, west)
    with refused(Code.JOB_MOVED) as caught:
        east.order(DeleteJob, job)
    assert caught.value.server == "west"


def test_a_report_cannot_change_the_owner_or_the_output_paths(east, west):
    job = east.submit(stdout=b"/work/out")
    carry(east.move(job, "west").move, east, west)
    held = west.job(job)
    report = replace(held, version=99, owner="root", spec=replace(held.spec, stdout=b"/elsewhere"))
    east.decide(guests.take_reports, "west", ReportJobs(jobs=(report,)))
    assert (east.job(job).version, east.job(job).owner, east.job(job).spec.stdout) == (
        99,
        "ann",
        b"/work/out",
    )


def test_verdicts_are_purged_once_the_source_has_settled_them(east, west):
    for _ in range(5):
        carry(east.move(east.submit(), "west").move, east, west)
    assert [move.number for move in west.state.verdicts] == [5]
