IS_SUPPORTED = -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null
# Python 3.14 is preferred, because ONNX Runtime and h5py have no builds for 3.15.
PYTHON ?= $(shell for name in python3.14 python3.15 python3 python; do \
	$$name $(IS_SUPPORTED) && break; done; echo $$name)
FOLDER ?= out/assignment
BIN = .venv/bin

.PHONY: demo test notebooks assignment install parser

demo: .venv/packages
	$(BIN)/python train.py --model tfmn --data sample --recipe small --epochs 1 \
		--set min_steps=300 --out out/demo --resume
	$(BIN)/python predict.py out/demo "Play some jazz and book a table for two at 8 pm" \
		"What's the weather in Oslo tomorrow?"

test: install
	$(BIN)/pytest tests --numprocesses 2 --dist loadfile

notebooks: install
	$(BIN)/python -m joint_slu.study.notebooks
	$(BIN)/jupyter lab --notebook-dir=. notebooks/tutorial.ipynb

assignment: .venv/packages
	$(BIN)/python -m joint_slu.study.assignment "$(FOLDER)"

install: .venv/tools parser

parser: .venv/parser

# An existing .venv of Python 3.14 or later is kept, with any build of the pinned torch that it has.
.venv/packages: requirements.txt
	@$(BIN)/python $(IS_SUPPORTED) || { $(PYTHON) $(IS_SUPPORTED) || { \
		echo "Python 3.14 or later is required; install it, or name it: make PYTHON=PATH"; exit 1; }; \
		$(PYTHON) -m venv --clear .venv; }
	@test "$$(uname)" != Darwin || $(BIN)/python -c 'import platform as p, sys; \
		sys.exit(p.machine() != "arm64" or int(p.mac_ver()[0].split(".")[0]) < 14)' || { \
		echo "on a Mac, torch needs macOS 14 or later, and a .venv made by a Python for Apple silicon"; exit 1; }
	$(BIN)/python -m pip --version >/dev/null 2>&1 || $(BIN)/python -m ensurepip
	$(BIN)/python -m pip install -r requirements.txt
	touch $@

.venv/tools: requirements-dev.txt .venv/packages
	$(BIN)/python -m pip install -r requirements-dev.txt
	touch $@

# spaCy fetches its parser from GitHub. Where that is out of reach, conda-forge has the same one.
.venv/parser: | .venv/packages
	$(BIN)/python -m spacy download en_core_web_sm --quiet 2>.venv/parser.log || { \
		echo "spaCy could not download its parser (see .venv/parser.log); trying conda-forge"; \
		micromamba create --quiet --yes --no-deps --prefix "$(CURDIR)/.venv/conda" \
			--channel conda-forge spacy-model-en_core_web_sm=3.8.0 && \
		cp -R .venv/conda/en_core_web_sm .venv/lib/python3*/site-packages/; }
	touch $@
