"""Times robustsign beside its peers on the same work, and checks that the outcomes agree."""
