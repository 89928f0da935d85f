name: ga
elitism: 0.2
pcrossover: 0.8
pmutation: 0.1
feat_mut_thres: 0.1
