CREATE VIEW public.my_total WITH (security_barrier) AS
SELECT cents FROM public.totals WHERE user_id = (SELECT auth.uid());

-- This view is yours, so the project's default privileges have opened it to every role.
REVOKE ALL ON public.my_total FROM anon, authenticated, service_role;
GRANT SELECT ON public.my_total TO authenticated;
