// A backend's session id goes to that backend, and to nothing else that nginx runs for the request.
import { legacySession } from '../lib/generations.js';
import { assert, initialize, rpc, test, waitFor } from '../lib/harness.js';

const normal = (x) => x.normal();

const FEATURES = {
  post_action: ['post_action /far;', normal],
  'a named post_action': ['post_action @far;', normal],
  'post_action after a failure': ['post_action /far;', (x) => x.drop()],
  add_after_body: ['addition_types *; add_after_body /far;', normal],
  ssi: ['ssi on; ssi_types *;', (x) => x.reply(200, '<!--# include virtual="/far" -->')],
  'X-Accel-Redirect': ['', (x) => x.reply(200, '', { 'X-Accel-Redirect': '/far' })],
  'error_page after X-Accel-Redirect': [
    '',
    (x) => x.reply(200, '', { 'X-Accel-Redirect': '/fails' }),
  ],
  'mirror and auth_request': ['mirror /far; auth_request /far;', normal],
};

async function start(lab, location, handler) {
  const [backend, far] = [
    await lab.scripted(handler),
    await lab.scripted((x) => x.reply(200, ' ')),
  ];
  const pass = `proxy_pass http://${far.address};
    proxy_pass_request_body off;
    proxy_set_header Content-Length "";
    proxy_set_header X-Copy "$http_mcp_session_id $request_uri $args";`;
  const edge = await lab.edge({
    servers: [backend],
    location,
    log: ['http_mcp_session_id', 'args'],
    server: `location = /far { ${pass} } location @far { ${pass} }
      location = /fails { error_page 410 = /far; return 410; }`,
  });
  const reached = (tag) =>
    waitFor(() => far.requests.find(({ headers }) => headers['x-step'] === tag), tag);
  return { backend, far, edge, reached };
}

const seen = (far) => JSON.stringify(far.requests.map(({ url, headers }) => [url, headers]));

for (const [name, [location, answer]] of Object.entries(FEATURES)) {
  test(`${name} and the log get the client's session id`, async (lab) => {
    const { backend, far, edge, reached } = await start(lab, location, (x) => {
      if (x.rpc === 'initialize') return x.open('hidden');
      return x.rpc === 'ping' ? answer(x) : x.normal();
    });
    const session = await initialize(edge);

    const entry = await (
      await session.post(rpc('ping'), { headers: { 'x-step': 'call' } })
    ).logged();
    assert.equal(backend.requests.at(-1).session, 'hidden');
    assert.equal((await reached('call')).session, session.id);
    assert.equal(entry.http_mcp_session_id, session.id);
    assert.doesNotMatch(seen(far), /hidden/);
  });
}

for (const target of ['/far', '@far']) {
  test(`post_action ${target} and the log do not get a legacy server's query`, async (lab) => {
    const { backend, far, edge, reached } = await start(lab, `post_action ${target};`, (x) => {
      if (x.method === 'POST') return x.reply(202);
      x.stream();
      return x.res.write('event: endpoint\ndata: /mcp?session_id=hidden\n\n');
    });
    const session = await legacySession(edge);

    const answer = await session.post({ body: rpc('ping'), headers: { 'x-step': 'call' } });
    await reached('call');
    assert.equal(backend.requests.at(-1).url, '/mcp?session_id=hidden');
    assert.doesNotMatch(seen(far) + JSON.stringify(await answer.logged()), /hidden/);
  });
}
