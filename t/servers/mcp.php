<?php
// A small stateful MCP server for PHP-FPM. As with any such server, a GET holds its worker.

$settings = json_decode(hex2bin(getenv('MCP_SETTINGS')), true);

function record(string $type, array $fields): void
{
    global $settings;
    $event = ['type' => $type, 'time' => (int) (microtime(true) * 1000)] + array_filter($fields);
    file_put_contents("{$settings['dir']}/ledger.jsonl", json_encode($event) . "\n", FILE_APPEND);
}

function answer(int $status, ?array $message = null): never
{
    http_response_code($status);
    header('Content-Type: application/json');
    exit($message ? json_encode(['jsonrpc' => '2.0'] + $message) : '');
}

function session_file(string $session): string
{
    global $settings;
    return "{$settings['dir']}/sessions/" . md5($session);
}

function open_session(array $params): array
{
    global $settings;
    $session = bin2hex(random_bytes(16));
    touch(session_file($session));
    record('open', ['session' => $session]);
    header("Mcp-Session-Id: $session");
    return [
        'protocolVersion' => $params['protocolVersion'],
        'capabilities' => ['tools' => ['listChanged' => true]],
        'serverInfo' => ['name' => $settings['name'], 'version' => '1'],
    ];
}

// PHP learns that the client has gone only when it writes, so a `silent` stream never does.
function listen(string $session): never
{
    global $settings;
    record('stream-open', ['session' => $session]);
    register_shutdown_function(fn () => record('stream-close', ['session' => $session]));
    header('Content-Type: text/event-stream');
    flush();
    for (; file_exists(session_file($session)); clearstatcache()) {
        if (empty($settings['silent'])) {
            echo ": keep-alive\n\n";
            flush();
        }
        usleep(100000);
    }
    exit;
}

function call_tool(string $session, string $tool, array $args): array
{
    global $settings;
    record('call', ['tool' => $tool, 'tag' => $args['tag'] ?? null, 'session' => $session]);
    $release = "{$settings['dir']}/release-" . ($args['tag'] ?? 'default');
    while ($tool === 'block' && !file_exists($release)) {
        usleep(20000);
    }
    $value = ['server' => $settings['name'], 'session' => $session, 'pid' => getmypid()];
    $value += $tool === 'echo' ? ['text' => $args['text']] : [];
    return ['content' => [['type' => 'text', 'text' => json_encode($value)]]];
}

set_time_limit(0);
$method = $_SERVER['REQUEST_METHOD'];
$headers = array_change_key_case(getallheaders());
$session = $headers['mcp-session-id'] ?? '';
$message = json_decode(file_get_contents('php://input'), true);
$rpc = $message['method'] ?? null;
$id = $message['id'] ?? null;
$params = $message['params'] ?? [];
$url = $_SERVER['REQUEST_URI'];
record('request', compact('method', 'url', 'headers', 'session', 'rpc'));

if ($rpc === 'initialize') {
    answer(200, ['id' => $id, 'result' => open_session($params)]);
}
if (!file_exists(session_file($session))) {
    answer(404, ['id' => $id, 'error' => ['code' => -32600, 'message' => 'Session not found']]);
}
if ($method === 'GET') {
    listen($session);
}
if ($method === 'DELETE') {
    unlink(session_file($session));
    record('close', ['session' => $session]);
    answer(200);
}
if ($id === null) {
    answer(202);
}

$describe = fn ($name) => ['name' => $name, 'inputSchema' => ['type' => 'object']];
answer(200, ['id' => $id, 'result' => match ($rpc) {
    'tools/list' => ['tools' => array_map($describe, ['whoami', 'echo', 'block'])],
    'tools/call' => call_tool($session, $params['name'], $params['arguments'] ?? []),
    default => new stdClass(),
}]);
