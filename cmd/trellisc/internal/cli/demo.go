package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/demo"
)

func (a *app) demoCommand() *cobra.Command {
	var options demo.Options
	command := &cobra.Command{
		Use:   "demo",
		Short: "Show a maintained view at work on a throwaway server",
		Example: `  trellisc demo
  trellisc demo --rows 100000`,
		Args: cobra.MatchAll(cobra.NoArgs, func(*cobra.Command, []string) error {
			if options.Rows < 1 {
				return errors.New("--rows must be at least 1")
			}
			return nil
		}),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error {
			return demo.Run(command.Context(), a.stdout, options)
		},
	}
	// DATABASE_URL is not consulted: it may well be production.
	command.Flags().StringVar(&options.DatabaseURL, "database-url", "", "use the server at `URL` rather than start one")
	command.Flags().IntVar(&options.Rows, "rows", 1_000_000, "load `N` orders")
	return command
}
