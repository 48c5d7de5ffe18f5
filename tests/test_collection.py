from tests.collection import uncollected_tests


def test_every_test_is_collected(pytestconfig):
    assert uncollected_tests(pytestconfig.rootpath) == []


def test_a_test_that_pytest_passes_over_is_found(tmp_path):
    plain = "def test_it(): pass\n"
    files = {
        "pytest.ini": "[pytest]\ntestpaths = tests\n",
        "tests/test_found.py": "import pytest\n@pytest.mark.parametrize('n', [1, 2])\ndef test_it(n): pass\n",
        "tests/test_classes.py": "class TestFound:\n def test_it(self): pass\nclass Lost:\n def test_it(self): pass\n",
        "tests/fixtures.py": "import pytest\n@pytest.fixture\ndef test_split(): pass\n",
        "tests/build/test_folder.py": plain,
        "tests/.hidden/test_hidden.py": plain,
        "tests/misnamed.py": plain,
        "tests/test_skipped.py": f"import pytest\npytest.skip(allow_module_level=True)\n{plain}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert uncollected_tests(tmp_path) == [
        "tests/.hidden/test_hidden.py::test_it",
        "tests/build/test_folder.py::test_it",
        "tests/misnamed.py::test_it",
        "tests/test_classes.py::Lost::test_it",
        "tests/test_skipped.py::test_it",
    ]
