# A sweep over scenes, view counts and seeds, ending in one table:
#
#     make -j4 -f examples/Makefile DATA=llff SCENES="fern room" OPTIONS="--threads 2"
#
# On a cluster with a shared file system, add LAUNCH="srun --cpus-per-task 2" and raise -j.
# Each set of OPTIONS needs its own OUT, since Make knows only files' times.

DATA ?= data
SCENES ?= fern flower room
VIEWS ?= 3 6
SEEDS ?= 0 1 2
OPTIONS ?=
OUT ?= sweep
LAUNCH ?=
SPARSESPLAT ?= sparsesplat
PYTHON ?= python3

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
RUNS := $(foreach s,$(SCENES),$(foreach v,$(VIEWS),$(foreach n,$(SEEDS),$(OUT)/$s/$v/$n)))
part = $(word $1,$(subst /, ,$*))

.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:

$(OUT)/results.md: $(RUNS:=/eval.json)
	$(PYTHON) $(HERE)table.py $^ > $@

# Each run has its own workspace, so parallel jobs never share a writer.
$(OUT)/%/sfm.json: $(DATA)/$$(call part,1)
	$(LAUNCH) $(SPARSESPLAT) sfm $< -w $(@D) --quiet

$(OUT)/%/train.json: $(OUT)/%/sfm.json
	$(LAUNCH) $(SPARSESPLAT) densify -w $(@D) --views $(call part,2) --seed $(call part,3) --quiet
	$(LAUNCH) $(SPARSESPLAT) train -w $(@D) --seed $(call part,3) --quiet $(OPTIONS)

$(OUT)/%/eval.json: $(OUT)/%/train.json
	$(LAUNCH) $(SPARSESPLAT) eval -w $(@D) --quiet
