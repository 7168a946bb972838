package main

import "slices"

// A mutant breaks one rule by replacing some text, which must occur exactly once in its folder.
type mutant struct {
	name     string
	folder   string
	old, new string
	// catcher is a -run pattern of tests in its suite, one of which must fail.
	catcher string
}

const (
	core   = "emit/core"
	sqlgen = "emit/internal/sqlgen"
	lower  = "compiler/internal/lower"

	left = "TestJoins/left_by_both/"
)

// A suite is a package of tests in internal/suites, with the mutants that it must catch.
type suite struct {
	name string
	// control must pass under each of them. Otherwise SQL that does not even run would count as caught.
	control string
	flags   []string
	mutants []mutant
}

var suites = []suite{
	{name: "interleave", control: "TestOneAtATime", mutants: slices.Concat(captureMutants, workerMutants, recoveryMutants, generatedMutants)},
	{name: "lookups", control: "TestOneAtATime", mutants: lookupMutants},
	{name: "property", control: seeds + "core/^2$", flags: []string{"-shrunk=0"}, mutants: liveMutants},
	{name: "live", control: "TestATransactionReadsItsOwnWrites", mutants: shortcutMutants},
}
