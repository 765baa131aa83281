target_sources(tutti_objects PRIVATE dial.c errands.c inlet.c network.c outlet.c peers.c proxy.c)
target_sources(tutti_objects PRIVATE verbs_absent.c)
