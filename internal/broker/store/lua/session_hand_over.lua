-- Hands args.key's saved session over to args.to, if that takes new sessions, and if args.worker holds the session or
-- nobody does. Returns 1 if args.to has it now.
local session = load_session(args.key)
local offer = session.sandbox and offers(session.sandbox)[args.to]
if not offer or offer.slots == 0 or not session.saved or not has_container(session) then return 0 end
if session.epoch ~= args.epoch then return 0 end
if session.owner == args.to then return 1 end
if (session.owner or args.worker) ~= args.worker then return 0 end
allow_oom()
return hand_over(session, args.to, offer.engine) and 1 or 0
