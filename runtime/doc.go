// Package runtime keeps compiled views up to date from a Go program.
//
// With the generated package imported as views:
//
//	rt, err := runtime.New(pool, runtime.Config{Views: views.All})
//	err = rt.Install(ctx)
//	go rt.Run(ctx)
//
//	err = rt.Await(ctx, views.RevenueByRegion) // after a commit, to read it back
//	rows, err := views.ListRevenueByRegion(ctx, pool)
//
// All maintenance logic lives in the database, so this package only decides
// when to call it. It holds no session state: any number of processes may run
// it, directly or through a pooler in transaction mode.
package runtime
