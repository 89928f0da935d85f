name: hyb
gamma: 0.5
pcrossover: null
pmutation: 0.1
feat_mut_thres: 0.1
not_muted: 3
