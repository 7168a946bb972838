package main

import "slices"

// A mutant breaks one rule by replacing some text, which must occur exactly once in its folder.
type mutant struct {
	name     string
	folder   string
	old, new string
	// catcher is a -run pattern of tests in internal/suites/interleave, one of which must fail.
	catcher string
}

const (
	core   = "emit/core"
	sqlgen = "emit/internal/sqlgen"
	lower  = "compiler/internal/lower"

	left = "TestJoins/left_by_both/"
)

var mutants = slices.Concat(captureMutants, workerMutants, recoveryMutants, generatedMutants)
