# The scripts read their variables, such as PROJECT and DRY_RUN, from the environment, where make
# puts those of its command line. docs/deploy.md lists them.

.PHONY: stage deploy-coder deploy-reviewer deploy-autopilot gcp-setup

stage: .venv/.run
	@$(BIN)/python cloud-agents/deploy/staging.py

deploy-coder deploy-reviewer deploy-autopilot: deploy-%: .venv/.run
	@$(BIN)/python cloud-agents/deploy/cloud_run.py $*

gcp-setup: .venv/.run
	@$(BIN)/python cloud-agents/deploy/gcp_setup.py
