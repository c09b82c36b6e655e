// The directives of mcp_auth, and the metadata that follows from them.
import { AUTH, ISSUER, Key, RESOURCE, authEdge, challenge, keyFile } from '../lib/auth.js';
import { assert, request, test } from '../lib/harness.js';

const WELL_KNOWN = '/.well-known/oauth-protected-resource';
const key = new Key('ec');
const servers = ['127.0.0.1:1'];

test('each resource has its metadata, whatever the locations and Host are', async (lab) => {
  const at = (path, resource, more = '') =>
    `location ${path} { mcp_auth issuer=${ISSUER} resource=${resource} ${more}; }`;
  const edge = await authEdge(lab, [key], {
    servers,
    settings: 'scope=read,a:b',
    server: `location / { return 404; }
      ${at('/mcp/admin', RESOURCE, 'scope=read,a:b,admin')}
      ${at('/root', 'https://mcp.example.com:8443/')}
      ${at('/deep', 'https://mcp.example.com/a%20b/mcp/', 'audience=other')}`,
  });
  const read = async (path) => {
    const url = new URL(challenge(await request(edge, { path })).resource_metadata);
    const answer = await request(edge, { path: url.pathname, headers: { host: 'evil.example' } });
    assert.equal(answer.headers['content-type'], 'application/json');
    assert.equal(answer.headers['access-control-allow-origin'], '*');
    return [url.href, JSON.parse(answer.text)];
  };
  const common = { authorization_servers: [ISSUER], bearer_methods_supported: ['header'] };

  assert.deepEqual(await read('/mcp/admin'), [
    `https://mcp.example.com${WELL_KNOWN}/mcp`,
    { resource: RESOURCE, ...common, scopes_supported: ['read', 'a:b'] },
  ]);
  assert.deepEqual(await read('/root'), [
    `https://mcp.example.com:8443${WELL_KNOWN}`,
    { resource: 'https://mcp.example.com:8443/', ...common },
  ]);
  assert.deepEqual(await read('/deep'), [
    `https://mcp.example.com${WELL_KNOWN}/a%20b/mcp/`,
    { resource: 'https://mcp.example.com/a%20b/mcp/', ...common },
  ]);

  const ask = (method, path = `${WELL_KNOWN}/mcp`) => request(edge, { method, path });
  for (const [method, status] of Object.entries({ HEAD: 200, OPTIONS: 204, POST: 405 }))
    assert.equal((await ask(method)).status, status);
  assert.equal((await ask('OPTIONS')).headers['access-control-allow-headers'], '*');
  assert.equal((await ask('GET', `${WELL_KNOWN}/mcp/other`)).status, 404);
});

test('a server block has only the metadata of its own locations', async (lab) => {
  const edge = await authEdge(lab, [key], {
    servers,
    config: ({ listen, port }) => `server { ${listen} ${AUTH}; }
      server { listen 127.0.0.1:${port}; server_name other; return 418; }`,
  });
  const path = `${WELL_KNOWN}/mcp`;
  assert.equal((await request(edge, { path })).status, 200);
  assert.equal((await request(edge, { path, headers: { host: 'other' } })).status, 418);
});

test('a mistake in the configuration is named', async (lab) => {
  const keys = keyFile(lab, key);
  const url = /must be a URL/;

  for (const [server, message] of [
    [`mcp_auth issuer=${ISSUER}; ${keys}`, /needs "resource="/],
    [`mcp_auth resource=${RESOURCE}; ${keys}`, /needs "issuer="/],
    ...['mcp.example.com', 'https://', 'https://$host/mcp', 'https://a/b?c', '"https://a/#b"']
      .concat('https://u@a/', `'https://a/"'`)
      .map((resource) => [`mcp_auth issuer=${ISSUER} resource=${resource}; ${keys}`, url]),
    [`${AUTH} audience=; ${keys}`, /invalid parameter "audience="/],
    [`${AUTH} off; ${keys}`, /invalid parameter "off"/],
    [`${AUTH} issuer=${ISSUER}; ${keys}`, /duplicate parameter/],
    [`${AUTH} 'scope=a"b'; ${keys}`, /invalid name/],
    [`${AUTH} scope=a,offline_access; ${keys}`, /invalid name "offline_access"/],
    [`${AUTH}; mcp_auth off; ${keys}`, /is duplicate/],
    [`${AUTH};`, /needs "mcp_auth_key_request" or "mcp_auth_key_file" in .*:\d+/],
    [`${AUTH}; ${keys} mcp_auth_key_request /jwks;`, /one file or one request/],
    [`${AUTH}; mcp_auth_key_request https://a/jwks;`, /takes the URI of a location/],
    [`${AUTH}; mcp_auth_key_request /mcp;`, /needs "location = \/mcp"/],
    [`${AUTH}; mcp_auth_key_file none.json;`, /cannot open ".*none.json"/],
    [`${AUTH}; mcp_auth_key_file ${lab.certificate().cert};`, /must be a JWKS/],
    [`${AUTH}; ${keyFile(lab, { kty: 'oct', k: 'c2VjcmV0' })}`, /must be a JWKS/],
    [
      `${AUTH}; ${keys} location /b { mcp_auth issuer=https://b resource=${RESOURCE}; }`,
      /cannot describe two resources or issuers/,
    ],
  ]) {
    const { ok, output } = await lab.checkConfig({ auth: true, servers, server });
    assert.equal(ok, false, server);
    assert.match(output, message);
  }

  const server = `mcp_auth issuer=http://login.example resource=${RESOURCE}; ${keys}`;
  const { ok, output } = await lab.checkConfig({ auth: true, servers, server });
  assert.ok(ok, output);
  assert.match(output, /"issuer=" of "mcp_auth" is not https/);
});
