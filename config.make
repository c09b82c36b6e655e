ngx_mcp_scripts=$(echo "$ngx_addon_dir"/src/store/lua/*.lua)

cat >> "$NGX_MAKEFILE" << END

$NGX_OBJS/ngx_mcp_lua.h:	$ngx_addon_dir/scripts/embed-lua.sh $ngx_mcp_scripts
	sh $ngx_addon_dir/scripts/embed-lua.sh $ngx_mcp_scripts > \$@.tmp
	mv \$@.tmp \$@

END
