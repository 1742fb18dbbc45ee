"""Each way to ask for a page writes one."""

from tests.page.programs import DIVERGING, HEALTHY, words_of


def page_of(project):
    return words_of((project.folder / "page.html").read_text(encoding="utf-8"))


def test_ranks_share_one_page_with_the_onset_and_the_bad_step(project):
    for rank, program in ("0", HEALTHY), ("1", DIVERGING):
        project.write("train.py", program)
        run = project.script("--html=page.html", "train.py", RANK=rank, WORLD_SIZE="2")
    page = page_of(project)
    assert "1 error" in page and "rank 0 20 steps" in page and "onset: step 30" in page
    assert f"bad step: {run.findings[0]['step']}" in page


def test_a_block_has_the_timeline_of_its_child_process(project):
    project.write("train.py", HEALTHY)
    main = """
        import multiprocessing, pytest_autograd, train

        if __name__ == "__main__":
            with pytest_autograd.watch(html="page.html"):
                child = multiprocessing.Process(target=train.test_training, name="learner")
                child.start()
                child.join()
    """
    project.write("main.py", main)
    assert project.python("main.py").status == 0
    page = page_of(project)
    assert "No findings" in page and "20 steps process learner" in page


def test_jinja2_is_loaded_only_for_a_page(project):
    project.write("test_a.py", "import sys\ndef test(): assert 'jinja2' not in sys.modules\n")
    assert project.detect().status == 0
