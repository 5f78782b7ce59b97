from msgspec.structs import replace

from qfleet.runtime.answers import Answers
from qfleet.runtime.tables import Journal
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.identity import Sender
from qfleet_schemas.job_requests import HoldJob
from qfleet_schemas.message import Done
from qfleet_schemas.receipts import Receipt

PORTAL = Sender(site="lab", name="portal")
REQUEST = HoldJob(token="a1", job="1000.east")


def ask(answers, decide, request=REQUEST, sender=PORTAL):
    return answers.once(Receipt.of(sender, request), Done, decide)


def sent_to(server):
    def decide():
        raise QfleetError(Code.JOB_MOVED, server=server)

    return decide


def test_a_repeat_is_redirected_as_before_and_one_that_is_sent_back_is_decided_for_good():
    answers = Answers(Journal())
    assert ask(answers, sent_to("west")).server == ask(answers, sent_to("north")).server == "west"
    assert ask(answers, Done, replace(REQUEST, redirects=2)) == Done()
    assert {ask(answers, sent_to("north"), replace(REQUEST, redirects=count)) for count in (0, 2, 9)} == {
        Done()
    }


def test_a_token_is_scoped_to_its_sender_and_user():
    answers = Answers(Journal())
    assert ask(answers, sent_to("west")).server == "west"
    assert ask(answers, Done, sender=Sender(site="lab", name="other")) == Done()
    assert ask(answers, Done, replace(REQUEST, user="ann")) == Done()
