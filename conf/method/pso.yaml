name: pso
original: false
pmutation: 0.1
feat_mut_thres: 0.1
not_muted: 3
