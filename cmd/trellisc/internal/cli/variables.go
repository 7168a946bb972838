package cli

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/trellisc/trellisc/compiler"
)

// variablesFlag declares psql's --set. A value is taken whole, with its commas and quotes, as psql takes it.
func variablesFlag(command *cobra.Command, input *compiler.Input) {
	input.Variables = map[string]string{}
	command.Flags().Var(variables(input.Variables), "set", "give a psql variable of the files a value, as `NAME=VALUE`; repeatable")
}

type variables map[string]string

func (v variables) Set(assignment string) error {
	name, value, found := strings.Cut(assignment, "=")
	if !found || name == "" {
		return errors.New("write it as NAME=VALUE")
	}
	v[name] = value
	return nil
}

func (v variables) String() string { return strings.Join(slices.Sorted(maps.Keys(v)), ",") }

func (variables) Type() string { return "assignment" }
