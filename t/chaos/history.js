// Joins the servers' ledgers with the clients' notes.

const origin = ({ headers, time, method, rpc }) => ({
  time,
  method,
  rpc,
  client: headers['x-client'],
  edge: headers['x-edge'],
  worker: Number(headers['x-worker']),
});

/** Every backend session: { id, server, opened, live, initialize, requests, calls, deletes }. */
export function backendSessions({ servers }) {
  return servers.flatMap(({ name, ledger }) => {
    const [all, calls, ...streams] = ['request', 'call', 'stream-open', 'stream-close'].map(
      (type) => ledger.events(type),
    );
    const initializes = all.filter(({ rpc }) => rpc === 'initialize');
    const live = ledger.live();

    // A server opens its sessions in the order of their initializes.
    return ledger.events('open').map(({ session, time }, i) => {
      const own = (events) => events.filter((event) => event.session === session);
      const requests = own(all).map(origin);
      return {
        id: session,
        server: name,
        opened: time,
        live: live.includes(session),
        initialize: origin(initializes[i]),
        requests,
        calls: own(calls),
        streams: streams.map(own),
        reaped: requests.find(({ method, client }) => method === 'DELETE' && !client),
      };
    });
  });
}

/** All requests of a client that reached a server, as { time, edge, worker, rpc }. */
export const requestsOf = ({ servers }, client) =>
  servers
    .flatMap(({ ledger }) => ledger.requests())
    .map(origin)
    .filter((request) => request.client === client)
    .sort((a, b) => a.time - b.time);

/** A client's backend sessions, oldest first. */
export const sessionsOf = (world, { name }) =>
  backendSessions(world)
    .filter(({ initialize }) => initialize.client === name)
    .sort((a, b) => a.opened - b.opened);
