_target_: sklearn.svm.SVC
kernel: rbf
