package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/trellisc/trellisc/compiler"
	"github.com/trellisc/trellisc/ir"
)

type explainResult struct {
	Views       []explainedView       `json:"views"`
	Diagnostics []compiler.Diagnostic `json:"diagnostics"`
}

type explainedView struct {
	View    string `json:"view"`
	Text    string `json:"text"`
	Mermaid string `json:"mermaid"`
}

func (a *app) explainCommand() *cobra.Command {
	var input compiler.Input
	var format string
	command := &cobra.Command{
		Use:   "explain FILE...",
		Short: "Show what state each view keeps, and what a change costs",
		Example: `  trellisc explain view.sql
  trellisc explain view.sql --schema db/migrations --format mermaid`,
		RunE: func(command *cobra.Command, files []string) error {
			input.Files = files
			return a.explain(command.Context(), input, format)
		},
	}
	a.inputFlags(command, &input)
	command.Flags().StringVar(&format, "format", "text", "`FORMAT` of the explanation: text or mermaid")
	offer(command, "format", "text", "mermaid")
	return command
}

func (a *app) explain(ctx context.Context, input compiler.Input, format string) error {
	if format != "text" && format != "mermaid" {
		return fmt.Errorf("unknown format %q: choose text or mermaid", format)
	}
	compiled, err := a.analyse(ctx, input)
	if err != nil {
		return err
	}
	if a.json {
		err = a.printJSON(explanation(compiled))
	}
	switch {
	case compiled.Program == nil:
		return errors.Join(err, errFinding)
	case a.json:
	case format == "mermaid":
		a.text(compiled.Program.Mermaid())
	default:
		a.text(compiled.Program.String())
	}
	return err
}

func explanation(compiled *compiler.Result) explainResult {
	result := explainResult{Views: []explainedView{}, Diagnostics: compiled.Diagnostics}
	if compiled.Program == nil {
		return result
	}
	for _, view := range compiled.Program.Views {
		alone := ir.Program{Views: []*ir.View{view}}
		result.Views = append(result.Views, explainedView{View: view.Name.String(), Text: view.Explain(), Mermaid: alone.Mermaid()})
	}
	return result
}
