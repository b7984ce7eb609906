# The papers' experiments: the runs behind each table, the paper's figures, and what it claims.
#
# A row is run on each data set that it gives `paper` figures for (slot F1 / intent / overall; "" if
# the paper has none). It takes whatever it leaves out from its experiment's `defaults`. `set` is
# part of its records' names, and `shared` is not. A claim says that one row scores above another.
# A row with select_on_dev=true has a seed that kept an earlier epoch than its last.

best:
  title: The `best` recipe, beside the papers
  defaults: {model: tfmn, recipe: best, seeds: 3}
  rows:
    - {label: TFMN, paper: {MixATIS: &mixatis 88.0 / 79.8 / 50.2}}
    - {label: TFMN, paper: {ATIS: &atis 96.37 / 97.88 / 88.69}}
    - {label: Graph-to-Seq, model: graph2seq, paper: {SNIPS: &snips 95.89 / 98.43 / 90.57}}
    - {label: TFMN, seeds: 2, paper: {MixSNIPS: &mixsnips 96.4 / 97.7 / 84.7, SNIPS: *snips}}

tfmn-main:
  title: TFMN's default recipe, and the small one
  defaults: {model: tfmn, seeds: 3}
  rows:
    - {label: TFMN, recipe: fast, paper: {MixATIS: *mixatis, MixSNIPS: *mixsnips}}
    - {label: TFMN, recipe: small, paper: {MixATIS: *mixatis, MixSNIPS: *mixsnips}}

tfmn-baselines:
  title: "TFMN, Tables 1 and 3: against baselines with a threshold"
  defaults: {model: bert, recipe: fast, shared: joins=0}
  rows:
    - {label: TFMN, model: tfmn, shared: "", set: joins=0, paper: {MixATIS: *mixatis, MixSNIPS: *mixsnips}}
    - {label: BERT, paper: {MixATIS: 86.3 / 74.5 / 44.8, MixSNIPS: 95.5 / 95.6 / 80.1}}
    - {label: RoBERTa, set: encoder=FacebookAI/roberta-base, paper: {MixATIS: 85.0 / 78.3 / 47.8, MixSNIPS: 95.9 / 97.5 / 83.2}}
  claims: [[TFMN, BERT], [TFMN, RoBERTa], [TFMN, BERT, count_acc], [TFMN, RoBERTa, count_acc]]

tfmn-ablation:
  title: "TFMN, Table 2: top-k, and learning to count"
  defaults: &tfmn-small {model: tfmn, recipe: small}
  rows:
    - {label: TFMN, set: joins=0, seeds: 5, paper: {MixATIS: *mixatis}}
    - {label: No top-k, set: joins=0 top_k=false, seeds: 5, paper: {MixATIS: 87.1 / 77.3 / 47.0}}
    - {label: No top-k or count, set: joins=0 top_k=false count_weight=0, paper: {MixATIS: 86.3 / 76.8 / 46.7}}
  claims: [[TFMN, No top-k, intent_acc], [TFMN, No top-k], [No top-k, No top-k or count]]

tfmn-layers:
  title: "TFMN, Table 6: how many of the top layers"
  defaults: *tfmn-small
  rows:
    - {label: Top 3, set: joins=0 layers=3, paper: {MixATIS: 87.4 / 79.1 / 48.7}}
    - {label: Top 4, set: joins=0, seeds: 5, paper: {MixATIS: *mixatis}}
    - {label: Top 5, set: joins=0 layers=5, paper: {MixATIS: 85.6 / 79.4 / 48.7}}
  claims: [[Top 4, Top 3], [Top 4, Top 5]]

graph-main:
  title: Graph-to-Seq, Table 2
  defaults: {model: graph2seq, paper: &graph {ATIS: *atis, SNIPS: *snips}}
  rows:
    - {label: Graph-to-Seq, recipe: fast, seeds: 3}
    - {label: Graph-to-Seq, recipe: fast, set: epochs=16, paper: {ATIS: *atis}}
    - {label: Graph-to-Seq, recipe: paper, seeds: 1}

graph-decoder:
  title: "Graph-to-Seq, Table 3: the decoder"
  defaults: &graph-small {model: graph2seq, recipe: small, shared: select_on_dev=true, paper: {ATIS: "", SNIPS: ""}}
  rows:
    - {label: Encoder only, set: crf=false decoder=none, paper: {ATIS: 96.21 / 97.01 / 87.68, SNIPS: 95.40 / 98.43 / 89.71}}
    - {label: Slots decoded, set: crf=false decoder=slots, paper: {ATIS: 96.30 / 96.75 / 87.23, SNIPS: 95.68 / 98.0 / 89.57}}
    - {label: Both decoded, set: crf=false, paper: *graph}
  claims:
    - [Slots decoded, Encoder only, slot_f1]
    - [Both decoded, Encoder only]
    - [Both decoded, Slots decoded]
    - [Both decoded, Slots decoded, intent_acc]

graph-steps:
  title: "Graph-to-Seq, Figure 3: time steps"
  defaults: *graph-small
  rows:
    - {label: 1 step, set: steps=1}
    - {label: 3 steps, seeds: 5}
    - {label: 6 steps, set: steps=6}
    - {label: 9 steps, set: steps=9}
  claims: [[6 steps, 1 step], [6 steps, 3 steps], [6 steps, 9 steps]]

graph-edges:
  title: "Graph-to-Seq, Tables 4 and 5: the graph, with two controls that the paper lacks"
  defaults: *graph-small
  rows:
    - {label: Dependency, seeds: 5, paper: *graph}
    - {label: Window 1, set: graph=window window=1, seeds: 5, paper: {ATIS: 96.12 / 97.09 / 87.46, SNIPS: 95.77 / 98.00 / 90.29}}
    - {label: Window 2, set: graph=window window=2, paper: {ATIS: 96.27 / 96.64 / 87.57, SNIPS: 95.61 / 97.71 / 89.71}}
    - {label: Window 3, set: graph=window window=3, paper: {ATIS: 96.28 / 96.42 / 87.35, SNIPS: 95.25 / 98.0 / 88.71}}
    - {label: No edges, set: graph=window window=0, seeds: 5}
    - {label: K = 3, set: order=3}
  claims: [[Dependency, Window 1], [Dependency, Window 2], [Dependency, Window 3], [Dependency, No edges], [Dependency, K = 3]]

graph-alone:
  title: "Graph-to-Seq: the graph, on word vectors that know nothing of context"
  defaults: {model: graph2seq, recipe: small, shared: select_on_dev=true, seeds: 5, paper: {ATIS: ""}}
  rows:
    - {label: Dependency, set: layers=0 copies=2 epochs=4}
    - {label: Window 1, set: layers=0 copies=2 epochs=4 graph=window window=1}
    - {label: No edges, set: layers=0 copies=2 epochs=4 graph=window window=0}
  claims: [[Dependency, Window 1], [Dependency, No edges]]

graph-joint:
  title: "Graph-to-Seq, Table 6: one model or two"
  defaults: {model: graph2seq, recipe: small, shared: select_on_dev=true, seeds: 5}
  rows:
    - {label: Joint, paper: *graph}
    - {label: Slots alone, set: intent_weight=0, paper: {ATIS: 96.05 / – / –, SNIPS: 95.38 / – / –}}
    - {label: Intent alone, set: slot_weight=0, paper: {ATIS: – / 97.20 / –, SNIPS: – / 98.0 / –}}
  claims: [[Joint, Slots alone, slot_f1], [Joint, Intent alone, intent_acc]]
